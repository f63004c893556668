from typing import Literal
Backend = Literal["auto", "torch", "faiss", "tree"]
Reduction = Literal["max", "ends", "first", "last"]
NEIGHBOURS = 20
END_POINTS = 20
