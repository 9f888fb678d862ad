"""Judges behind an HTTP API, called through the official SDKs."""

from judgeflip_tool.judges.hosted.judge import HostedJudge, hosted_judge

__all__ = ["HostedJudge", "hosted_judge"]
