"""The HTTP server behind `nightfuse serve`, through which programs in any language look up and fuse rankings.

`app` builds the FastAPI application and its routes. `messages` defines the requests, their limits and the replies.
`access` decides who may send a request, and `metrics` reports to Prometheus. `workers` limits the threads of slow
requests. The answers themselves come from `internal.search` and `internal.serving`.
This package needs the extra `serve`.
"""
