"""One connection, on uvicorn's own class for it: taskless, then pipelining, then timeouts extend it in turn."""
