"""The drop-in for MindYOLO, which `segrecord.mindyolo` exports."""
