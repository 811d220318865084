"""The tuning database: graphs, shapes, trials and best schedules, on SQLite or PostgreSQL.

Calls go through `lookup.Finder`, which never fails. Tuning goes through `store.Store`, which refuses a bad
database. Import from the modules: this package stays empty so that a call with no database loads no SQLAlchemy.
"""
