"""`gmh serve`: the JSON API and the review page. It needs the extra `serve`."""
