"""Local web pages for reviewing a case and for annotating a directory of videos."""
