"""The one way in: both jobs land their responses through this package, verbatim."""
