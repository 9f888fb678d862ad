"""The book's build, copies and handouts, marking, and the files for a paper."""
