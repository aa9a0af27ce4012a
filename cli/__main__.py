import sys

from slowloop.cli.main import main

sys.exit(main())
