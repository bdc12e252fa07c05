from tests.workspace.shop import either, mounted, unconfined, unmounted  # noqa: F401
