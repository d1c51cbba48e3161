"""Stories and alerts for people: in a terminal, a report or the dashboard."""
