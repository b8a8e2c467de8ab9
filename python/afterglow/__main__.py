import sys

from afterglow._cli.main import main

sys.exit(main())
