import sys

from judgeflip_tool.cli import script

if __name__ == "__main__":
    sys.exit(script())
