"""The intermediate representation that the scheduler makes and that every back end runs. It knows no Op. Internal."""
