"""From the measures of a data set to the settings of a recipe. No function here has an effect."""
