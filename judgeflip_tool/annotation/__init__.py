"""People's labels: asking for them, reading them back, and what they show.

Sheets go out and come back in the same way, whatever is on them:

- `questions` has what people are asked.
- `sheets` writes a sheet, as a workbook and as a labelling page (page.html.jinja).
- `answers` reads the filled-in sheets.

A sheet of flips shows whether the judge erred, and how far people agree:

- `flip_sheets` chooses the wrapped forms for it.
- `agreement` scores the answers, and `terminal` prints those scores.

A sheet of randomly drawn replies corrects the judge's rate of unsafe ones:

- `judged_replies` gathers the judge's verdict on every reply.
- `sample` draws the replies and adds their labels, with the help of `sample_checks`.
- `leaderboard` has each group's corrected rate, and `differences` the gaps between them.
- `corrected_rates` takes those steps in order, for `judgeflip rates`.
"""
