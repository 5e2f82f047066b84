"""One fit on threads, executors, several devices and vectorised chains."""
