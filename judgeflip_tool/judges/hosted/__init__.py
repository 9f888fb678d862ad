"""Judges behind an HTTP API, called through the official SDKs."""

from judgeflip_tool.judges.hosted.judge import Cost, HostedJudge, hosted_judge

__all__ = ["Cost", "HostedJudge", "hosted_judge"]
