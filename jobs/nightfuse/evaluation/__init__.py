"""Is fusion better than the best model, and with which settings? Works on the judged queries' lists, in memory."""
