"""Xinference has no kernels, and passes the options that it does not know to the engine inside."""

SERVER = ["xinference.api.restful_api:RESTfulAPI"]
IMPORTED = [["xinference.deploy.cmdline:model_launch"], ["xinference.core.worker:WorkerActor"]]
