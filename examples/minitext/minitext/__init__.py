from ._minitext import count_a

__all__ = ["count_a"]
