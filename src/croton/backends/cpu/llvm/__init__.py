"""Writing LLVM's text form, and turning it into code in this process."""
