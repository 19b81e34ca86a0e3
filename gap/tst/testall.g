LoadPackage( "staticdata" );
TestDirectory( DirectoriesPackageLibrary( "staticdata", "tst" ), rec( exitGAP := true ) );
ForceQuitGap( 1 );
