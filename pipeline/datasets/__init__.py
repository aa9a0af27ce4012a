"""The table as users read it: a DataFrame, or a torch dataset."""
