if not LoadKernelExtension( "staticdata" ) then
  Error( "could not load the kernel extension of the package StaticData" );
fi;
ReadPackage( "staticdata", "lib/images.gd" );
