"""Cox models on linked biomarkers, whose effects may change with the stage of disease."""
