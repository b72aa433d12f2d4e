import sys

from jaxregress.cli import main

sys.exit(main())
