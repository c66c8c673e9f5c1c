import sys

from provider_drift.cli import main

if __name__ == "__main__":
    sys.exit(main())
