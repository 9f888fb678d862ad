import sys

from judgeflip_utils.cli import script

if __name__ == "__main__":
    sys.exit(script())
