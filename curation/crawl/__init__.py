"""From a web crawl's WAT and WARC files to lists of image URLs and captions."""
