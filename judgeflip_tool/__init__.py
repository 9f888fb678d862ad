"""The `judgeflip` command and the machinery behind it. Programs import from `judgeflip_utils`."""
