from tests.squads.conftest import closed, crew

__all__ = ["closed", "crew"]
