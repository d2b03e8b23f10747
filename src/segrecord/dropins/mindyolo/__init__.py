"""What stands behind `segrecord.mindyolo`."""
