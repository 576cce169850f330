"""Records in; statistics, tables, figures and claims out. Never imports torch."""
