"""From models' proposals to people's answers to labels."""
