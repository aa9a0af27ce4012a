"""File names that a glob, a URL, a shell or a terminal would read as more than text."""

ODD_NAMES = (
    "with space.csv",
    " leading and trailing .csv",
    "run[1].csv",
    "run1.csv",  # What the one before would match as a pattern.
    "*.csv",
    "what?.csv",
    "a?versionId=1.csv",
    "100%25 #1+2&3.csv",
    "two..dots.csv",
    "up../down.csv",
    "$(echo hi) 'a' \"b\".csv",
    "-rf.csv",
    "a::b.csv",
    "печь/温度 測定.csv",
    "مفاعل-🔥.csv",
)
