"""A table's place, as deltalake and pylance are told it."""

from __future__ import annotations

from arrowshape.io.locations import Location

_S3_OPTIONS = {
    "access_key": "aws_access_key_id",
    "secret_key": "aws_secret_access_key",
    "session_token": "aws_session_token",
    "region": "aws_region",
}


def library_address(location: Location) -> tuple[str, dict[str, str] | None]:
    """Give a path or a URI, and the storage options.

    A URI goes as it was typed, since pyarrow's path lacks parts of it, such as an Azure account.
    Only S3's keys and options are spelled otherwise than in pyarrow's URIs.
    """
    if location.is_local:
        return location.absolute().path, None
    if location.filesystem.type_name != "s3":
        return location.uri, None
    given = location.filesystem.__reduce__()[1][0]  # It has no attributes for these.
    options = {theirs: given[ours] for ours, theirs in _S3_OPTIONS.items() if given.get(ours)}
    if endpoint := given.get("endpoint_override"):
        url = endpoint if "://" in endpoint else f"{given['scheme']}://{endpoint}"
        options |= {"aws_endpoint": url, "allow_http": str(url.startswith("http:")).lower()}
    return location.scheme + location.path, options
