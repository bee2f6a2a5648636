"""All SQL: the table definitions, migrations, query modules and database engines."""
