"""Fetches each model and makes its inputs. Imported only by the stage `fetch`."""
