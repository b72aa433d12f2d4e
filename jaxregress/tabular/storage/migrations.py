"""The table of migrations: for each earlier format, how its document becomes the next one's."""

from jaxregress.core.migration import Migrations
from jaxregress.tabular.storage import format_1

FORMAT = 2
MIGRATIONS: Migrations = {1: format_1.migrate}
