from pgmvid.learning.forests import Forest

__all__ = ["Forest"]
