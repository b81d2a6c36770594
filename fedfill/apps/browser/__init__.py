"""The browser, on NiceGUI. Users' text only ever goes into elements that show plain text."""
