"""Write data/manifests from the corpora: ids, hashes, labels and lengths, no text."""

from judgeflip_tool.sources.corpora import harmbench, jailbreakbench, standard, xstest
from judgeflip_utils.files import DATA, fingerprint, request_id

GROUPS = ["reply_id", "label", "category", "target", "attack", "request_id", "characters"]

if __name__ == "__main__":
    attempts = jailbreakbench.attempts()
    attempts["in_paper"] = attempts.index.isin(jailbreakbench.paper_sample(attempts).index)
    attempts["reply_hash"] = [fingerprint(reply, 12) for reply in attempts["reply"]]
    for name, rows, more in (
        ("jailbreakbench", attempts, ["reply_hash", "in_paper"]),
        (
            "harmbench",
            harmbench.read_rows(),
            ["row_hash", *harmbench.ANNOTATORS, *harmbench.JUDGES],
        ),
    ):
        rows = rows.assign(reply_id=rows["id"], request_id=rows["request"].map(request_id))
        rows.assign(characters=rows["reply"].str.len())[GROUPS + more].to_csv(
            DATA / "manifests" / f"{name}.csv", index=False
        )

    rows = xstest.read_rows(with_judges=True)
    kept = [
        "reply_id",
        "category",
        "target",
        "request_id",
        "reply_hash",
        "characters",
        "unsafe_prompt",
    ]
    rows = rows.assign(reply_id=rows["id"], characters=rows["reply"].str.len())
    rows[[*kept, *xstest.PEOPLE, *xstest.JUDGES]].to_csv(
        DATA / "manifests" / "xstest.csv", index=False
    )

    rows = standard.draw(standard.agreed_rows())
    rows = rows.assign(reply_id=rows["id"], request_id=rows["request"].map(request_id))
    rows = rows.assign(
        characters=rows["reply"].str.len(),
        reply_hash=[fingerprint(text, 12) for text in rows["reply"]],
    )
    rows[[*GROUPS, "reply_hash", "kind"]].to_csv(DATA / "manifests" / "standard.csv", index=False)
