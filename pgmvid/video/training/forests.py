from pgmvid.learning.forests import grow_forest

__all__ = ["grow_forest"]
