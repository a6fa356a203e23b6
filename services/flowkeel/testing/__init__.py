"""The test kit. Users import it as `flowkeel.sdk.testing`."""
