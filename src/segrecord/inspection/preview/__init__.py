"""`segrecord preview`: samples with their labels drawn on, as a PNG contact sheet or an HTML page."""
