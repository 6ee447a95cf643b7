"""Study files and their execution."""
