def write_report(runs):
    pass
