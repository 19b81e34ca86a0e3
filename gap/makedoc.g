# Builds the manual as text and HTML. Run it in this folder.
MakeGAPDocDoc( "doc", "staticdata.xml", [], "StaticData", "nopdf" );
CopyHTMLStyleFiles( "doc" );
QuitGap();
