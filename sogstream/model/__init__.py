"""What a scene is: fields, rows, parts and decoders. It knows no format and runs no job."""
