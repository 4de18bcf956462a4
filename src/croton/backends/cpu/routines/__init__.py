"""Native forms of External Ops, a family a file. See `call.NativeCall`."""
