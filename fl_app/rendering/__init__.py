"""HTML, CSV and number formatting shared by every report that fedasr writes."""
