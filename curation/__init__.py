"""The work, as plain functions and small classes. Never imports Beam."""
