"""Process plumbing: request bodies, the ASGI server, logging, atomic files and capacity limits."""
