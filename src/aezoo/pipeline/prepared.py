from aezoo.data.rows import NORMAL as NORMAL
from aezoo.data.rows import Rows

Prepared = Rows
